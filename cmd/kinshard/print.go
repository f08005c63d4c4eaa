package main

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/kinshard/kinshard"
	"github.com/kinshard/kinshard/cmd/kinshard/internal/text"
)

// maxExpanded bounds what one gzip record may unpack to.
const maxExpanded = 64 << 20

var gzipMagic = []byte{0x1f, 0x8b}

// printer writes records to stdout, for one shard at a time.
type printer struct {
	// turn is full while a shard uses the fields below.
	turn chan struct{}
	left countFlag // how many more records may be printed

	format   string
	gzip     bool
	terminal bool

	out      *bufio.Writer
	json     jsonLines
	unzipper gzip.Reader
	expanded bytes.Buffer
	escaped  []byte
}

func newPrinter(o *readOptions, terminal bool) *printer {
	return &printer{
		turn: make(chan struct{}, 1), left: o.number, format: o.format, gzip: o.gzip, terminal: terminal,
		out: bufio.NewWriterSize(stdout{}, 64<<10), json: jsonLines{terminal: terminal},
	}
}

// print returns the start of batch that has reached stdout, and whether that was
// the last that may. After an error it prints nothing more. The caller has the turn.
func (p *printer) print(batch kinshard.Batch) (printed kinshard.Batch, last bool, err error) {
	if p.left != unlimited {
		batch = batch[:min(int64(len(batch)), int64(p.left))]
		p.left -= countFlag(len(batch))
	}
	for i := range batch {
		if err = p.write(&batch[i]); err != nil {
			batch = batch[:i]
			break
		}
	}
	if flushErr := p.out.Flush(); flushErr != nil {
		batch, err = nil, flushErr
	}
	if err != nil {
		p.left = 0
	}
	return batch, p.left == 0, err
}

func (p *printer) write(record *kinshard.Record) (err error) {
	data := record.Data
	if p.gzip && bytes.HasPrefix(data, gzipMagic) {
		if data, err = p.expand(data); err != nil {
			return fmt.Errorf("cannot unpack record %s of %s: %w; read it without --gzip", record.Sequence, record.ShardID, err)
		}
	}
	switch {
	case p.format == "json":
		return p.json.write(p.out, newJSONRecord(record, data))
	case p.terminal:
		p.escaped = text.AppendEscaped(p.escaped[:0], data)
		data = p.escaped
	}
	_, err = p.out.Write(data)
	return cmp.Or(err, p.out.WriteByte('\n'))
}

func (p *printer) expand(data []byte) ([]byte, error) {
	p.expanded.Reset()
	if err := p.unzipper.Reset(bytes.NewReader(data)); err != nil {
		return nil, err
	}
	size, err := p.expanded.ReadFrom(io.LimitReader(&p.unzipper, maxExpanded+1))
	if size > maxExpanded {
		return nil, fmt.Errorf("it expands past the limit of %d MiB", maxExpanded>>20)
	}
	return p.expanded.Bytes(), err
}

// jsonRecord has Data if the record is UTF-8, and otherwise DataBase64.
type jsonRecord struct {
	Shard       string    `json:"shard"`
	Sequence    string    `json:"sequence"`
	SubSequence int       `json:"subSequence"`
	Key         string    `json:"key"`
	Arrived     time.Time `json:"arrived"`
	Data        *string   `json:"data,omitempty"`
	DataBase64  []byte    `json:"dataBase64,omitempty"`
}

func newJSONRecord(r *kinshard.Record, data []byte) *jsonRecord {
	out := &jsonRecord{Shard: r.ShardID, Sequence: r.Sequence, SubSequence: r.SubSequence, Key: r.Key, Arrived: r.Arrived.UTC()}
	if utf8.Valid(data) {
		out.Data = new(string(data))
	} else {
		out.DataBase64 = data
	}
	return out
}
