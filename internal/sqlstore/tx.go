package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"time"

	"github.com/kinshard/kinshard/internal/storekey"
	"github.com/kinshard/kinshard/store"
)

// restoreTimeout bounds the tidying of a connection after a transaction.
const restoreTimeout = 2 * time.Second

// InTx returns a writer that runs fn and then the swap in one transaction.
func (t *Table) InTx(fn func(context.Context, *sql.Tx) error) store.Writer {
	return txWriter{t, fn}
}

type txWriter struct {
	*Table
	fn func(context.Context, *sql.Tx) error
}

func (w txWriter) Put(ctx context.Context, key string, value []byte, expect store.Version) (store.Version, error) {
	if err := w.pools.Gate.Enter(ctx); err != nil {
		return "", w.dialect.Wrap(err)
	}
	defer w.pools.Gate.Leave()
	conn, err := w.pools.Commits.Conn(ctx)
	if err != nil {
		return "", w.dialect.Wrap(err)
	}
	defer w.release(ctx, conn)
	tx, err := w.begin(ctx, conn)
	if err != nil {
		return "", w.dialect.Wrap(err)
	}
	defer func() { _ = tx.Rollback() }() // does nothing after a commit

	if err := w.fn(ctx, tx); err != nil {
		return "", fmt.Errorf("%s: in transaction: %w", w.dialect.Name, err)
	}
	// A deadlock rolls the whole transaction back. If fn overlooked that, the
	// checkpoint would be committed without fn's rows; but the savepoint is gone.
	if _, err := tx.ExecContext(ctx, "RELEASE SAVEPOINT kinshard"); err != nil {
		return "", fmt.Errorf("%s: the transaction ended before its checkpoint was written: %w", w.dialect.Name, err)
	}
	version := storekey.NewVersion()
	if err := w.swap(ctx, tx, key, value, expect, version); err != nil {
		return "", w.dialect.Wrap(err)
	}
	if err := tx.Commit(); err != nil {
		return "", w.dialect.Wrap(err)
	}
	return version, nil
}

func (w txWriter) begin(ctx context.Context, conn *sql.Conn) (tx *sql.Tx, err error) {
	if err := execAll(ctx, conn, w.dialect.Configure); err != nil {
		return nil, err
	}
	err = w.dialect.Retry(ctx, func() (err error) {
		if tx, err = conn.BeginTx(ctx, nil); err != nil {
			return err
		}
		if err = execAll(ctx, tx, w.dialect.Lock, "SAVEPOINT kinshard"); err != nil {
			_ = tx.Rollback()
		}
		return err
	})
	return tx, err
}

// release returns conn to its pool as it was found, or else closes it.
func (w txWriter) release(ctx context.Context, conn *sql.Conn) {
	// After a cancellation database/sql rolls back in the background. Restoring
	// autocommit ahead of that would commit the transaction instead.
	reusable := ctx.Err() == nil
	ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
	defer cancel()
	if !reusable || execAll(ctx, conn, w.dialect.Restore) != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = conn.Close()
}

func execAll(ctx context.Context, q Querier, statements ...string) error {
	for _, statement := range statements {
		if statement == "" {
			continue
		}
		if _, err := q.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
