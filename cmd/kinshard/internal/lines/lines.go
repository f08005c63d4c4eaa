// Package lines reads the lines of a file in bounded memory, and names sets of them.
package lines

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxBytes is the largest record that any stream takes.
	MaxBytes   = 10 << 20
	bufferSize = 64 << 10
)

// ErrTooLong refuses one line. Reading may go on with the next.
var ErrTooLong = errors.New("the line is over 10 MiB, the most that a record can hold")

// Reader splits its input at newlines.
type Reader struct {
	in       *bufio.Reader
	exact    bool
	long     []byte
	skipping bool // the rest of a line that was refused
}

// NewReader returns a reader that follows a byte-order mark and drops the CR of
// CRLF, unless exact is set. Other bytes need not be text, and are kept.
func NewReader(in io.Reader, exact bool) *Reader {
	if !exact {
		in = transform.NewReader(bufio.NewReaderSize(in, bufferSize), unicode.BOMOverride(transform.Nop))
	}
	return &Reader{in: bufio.NewReaderSize(in, bufferSize), exact: exact}
}

// Next returns a line, which is valid until the next call, or io.EOF after the last.
func (r *Reader) Next() ([]byte, error) {
	r.long = r.long[:0]
	for {
		line, err := r.in.ReadSlice('\n')
		more := errors.Is(err, bufio.ErrBufferFull)
		if r.skipping && (more || err == nil) {
			r.skipping = more
			continue
		}
		if more || len(r.long) > 0 {
			r.long = append(r.long, line...)
			line = r.long
		}
		switch {
		case len(line) > MaxBytes+len("\r\n"):
			r.skipping = more
			return nil, ErrTooLong
		case more:
			continue
		case err != nil && (r.skipping || len(line) == 0 || !errors.Is(err, io.EOF)):
			return nil, err
		}
		if line = bytes.TrimSuffix(line, []byte("\n")); !r.exact {
			line = bytes.TrimSuffix(line, []byte("\r"))
		}
		return line, nil
	}
}

// Ranges sorts line numbers and writes them as "3,7-9".
func Ranges(numbers []int64) string {
	slices.Sort(numbers)
	var runs []string
	for len(numbers) > 0 {
		n := 1
		for n < len(numbers) && numbers[n] == numbers[n-1]+1 {
			n++
		}
		run := fmt.Sprint(numbers[0])
		if n > 1 {
			run += fmt.Sprint("-", numbers[n-1])
		}
		runs, numbers = append(runs, run), numbers[n:]
	}
	return strings.Join(runs, ",")
}
