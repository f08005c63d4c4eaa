// Exactly-once keeps account balances in SQLite from a stream of payments.
// Every third transaction fails after changing the balances, and its payments
// are delivered again, yet each payment is counted once.
//
// It needs no AWS account and no server:
//
//	go run ./examples/exactly-once
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/kinesistest"
	"github.com/kinshard/kinshard/store/sqlite"
)

const payments = 100

type payment struct {
	Account string
	Cents   int
}

// consume adds each batch to the balances in the transaction that commits it.
func consume(ctx context.Context, c *kinshard.Consumer, st *sqlite.Store, b *bank) error {
	for shard := range c.ShardReaders(ctx) {
		go func() {
			defer shard.Close()
			for batch := range shard.Records() {
				inTx := st.InTx(func(ctx context.Context, tx *sql.Tx) error { return b.apply(ctx, tx, batch) })
				if err := shard.CommitVia(inTx, batch.Last()); err != nil {
					return // the shard is offered again, from its last commit
				}
			}
		}()
	}
	return c.Err()
}

type bank struct {
	db                      *sql.DB
	transactions, delivered atomic.Int64
}

func (b *bank) apply(ctx context.Context, tx *sql.Tx, batch kinshard.Batch) error {
	for _, record := range batch {
		var p payment
		if err := json.Unmarshal(record.Data, &p); err != nil {
			return err
		}
		// Adding is not idempotent: a payment applied twice would be counted twice.
		_, err := tx.ExecContext(ctx, `INSERT INTO balances VALUES (?, ?, 1) ON CONFLICT (account)
			DO UPDATE SET cents = cents + excluded.cents, payments = payments + 1`, p.Account, p.Cents)
		if err != nil {
			return err
		}
	}
	b.delivered.Add(int64(len(batch)))
	if b.transactions.Add(1)%3 == 0 {
		return errors.New("a simulated failure")
	}
	return nil
}

func (b *bank) totals() (counted, cents int, err error) {
	err = b.db.QueryRow("SELECT coalesce(sum(payments), 0), coalesce(sum(cents), 0) FROM balances").Scan(&counted, &cents)
	return counted, cents, err
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	kinesis := kinesistest.NewServer(kinesistest.Config{})
	defer kinesis.Close()
	paid, err := writePayments(kinesis)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "wrote %d payments, worth %d cents\n", payments, paid)

	dir, err := os.MkdirTemp("", "exactly-once")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "bank.db")+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(5000)")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec("CREATE TABLE balances (account TEXT PRIMARY KEY, cents INTEGER, payments INTEGER)"); err != nil {
		return err
	}
	st, err := sqlite.New(ctx, db)
	if err != nil {
		return err
	}
	defer st.Close()

	c, err := kinshard.NewConsumer(kinshard.Config{
		Stream: "payments", Group: "balances", Store: st,
		Client: kinesis.Client(), MaxBatchRecords: 10, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	b := &bank{db: db}
	ctx, stop := context.WithTimeout(ctx, time.Minute)
	defer stop()
	go func() {
		defer stop()
		for counted, _, err := b.totals(); err == nil && counted < payments; counted, _, err = b.totals() {
			time.Sleep(50 * time.Millisecond)
		}
	}()
	if err := consume(ctx, c, st, b); err != nil {
		return err
	}

	counted, cents, err := b.totals()
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d transactions failed, so %d payments were delivered\n", b.transactions.Load()/3, b.delivered.Load())
	fmt.Fprintf(out, "the balances hold %d payments, worth %d cents\n", counted, cents)
	if counted != payments || cents != paid {
		return errors.New("the balances are wrong")
	}
	return nil
}

func writePayments(kinesis *kinesistest.Server) (cents int, err error) {
	if err := kinesis.CreateStream("payments", 4); err != nil {
		return 0, err
	}
	for n := range payments {
		p := payment{Account: fmt.Sprint("account-", n%20), Cents: n + 1}
		data, _ := json.Marshal(p) // cannot fail
		if _, err := kinesis.Put("payments", p.Account, data); err != nil {
			return 0, err
		}
		cents += p.Cents
	}
	return cents, nil
}
