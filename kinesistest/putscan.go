package kinesistest

import (
	"bytes"
	"encoding/base64"
	"unicode/utf8"
)

// scanPutRecords decodes a PutRecords request in the compact form that SDKs
// write, many times faster than encoding/json, so that benchmarks measure the
// client. It gives up on anything else: white space, escapes, other members.
func scanPutRecords(body []byte) (*request, bool) {
	s := putScanner{rest: body, data: make([]byte, 0, base64.StdEncoding.DecodedLen(len(body)))}
	r := new(request)
	ok := s.object(func(name []byte) bool {
		switch string(name) {
		case "StreamName":
			return s.text(&r.StreamName)
		case "StreamARN":
			return s.text(&r.StreamARN)
		case "Records":
			return r.entries == nil && s.list('[', ']', func() bool {
				e := new(Entry)
				r.entries = append(r.entries, e)
				return len(r.entries) <= maxPutEntries && s.entry(e)
			})
		}
		return false
	})
	return r, ok && len(s.rest) == 0
}

type putScanner struct {
	rest []byte
	data []byte // holds every entry's data
}

func (s *putScanner) entry(e *Entry) bool {
	return s.object(func(name []byte) bool {
		switch string(name) {
		case "Data":
			return s.blob(&e.Data)
		case "PartitionKey":
			e.hasKey = true
			return s.text(&e.Key)
		case "ExplicitHashKey":
			e.hasHashKey = true
			return s.text(&e.HashKey)
		}
		return false
	})
}

func (s *putScanner) skip(c byte) bool {
	if len(s.rest) == 0 || s.rest[0] != c {
		return false
	}
	s.rest = s.rest[1:]
	return true
}

func (s *putScanner) list(opening, closing byte, item func() bool) bool {
	for more := s.skip(opening); more && item(); more = s.skip(',') {
		if s.skip(closing) {
			return true
		}
	}
	return false
}

func (s *putScanner) object(member func(name []byte) bool) bool {
	return s.list('{', '}', func() bool {
		name, ok := s.quoted()
		return ok && s.skip(':') && member(name)
	})
}

// quoted returns the bytes up to the next quote. Its callers refuse escapes.
func (s *putScanner) quoted() (raw []byte, ok bool) {
	if !s.skip('"') {
		return nil, false
	}
	raw, s.rest, ok = bytes.Cut(s.rest, []byte{'"'})
	return raw, ok
}

func (s *putScanner) text(into *string) bool {
	raw, ok := s.quoted()
	*into = string(raw)
	return ok && needsNoEscape(*into) && utf8.Valid(raw)
}

func (s *putScanner) blob(into *[]byte) bool {
	raw, ok := s.quoted()
	// The base64 decoder would skip line breaks, which JSON forbids.
	if !ok || bytes.IndexByte(raw, '\n') >= 0 || bytes.IndexByte(raw, '\r') >= 0 {
		return false
	}
	start := len(s.data)
	var err error
	s.data, err = base64.StdEncoding.AppendDecode(s.data, raw)
	*into = s.data[start:len(s.data):len(s.data)]
	return err == nil
}
