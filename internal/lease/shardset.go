package lease

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kinshard/kinshard/internal/plan"
)

// maxSetSize is a hundred times the largest stream. It keeps a damaged range
// from taking all memory.
const maxSetSize = 1_000_000

// shardSet is stored as text such as "0-49,77", which keeps the group item of
// the largest stream within every store's limit.
type shardSet []plan.Shard

func (s shardSet) MarshalText() (text []byte, _ error) {
	slices.Sort(s)
	for i, shard := range s {
		continues := i > 0 && s[i-1] == shard-1
		switch {
		case continues && i+1 < len(s) && s[i+1] == shard+1:
			continue
		case continues:
			text = append(text, '-')
		case i > 0:
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(shard), 10)
	}
	return text, nil
}

func (s *shardSet) UnmarshalText(text []byte) error {
	*s = nil
	for span := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == ',' }) {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.Atoi(from)
		last, errLast := strconv.Atoi(to)
		if errFirst != nil || errLast != nil || last < first || last-first >= maxSetSize-len(*s) {
			return fmt.Errorf("%.40q is not a range of shard numbers", span)
		}
		for step := range last - first + 1 {
			*s = append(*s, plan.Shard(first+step))
		}
	}
	return nil
}

// waits holds the parents that each entry waits for. It is stored as text such as
// "7:2 9:4,6", because in a mass reshard it is half of the group item.
type waits map[plan.Shard]shardSet

func (w waits) MarshalText() (text []byte, _ error) {
	for i, shard := range slices.Sorted(maps.Keys(w)) {
		if i > 0 {
			text = append(text, ' ')
		}
		parents, _ := slices.Clone(w[shard]).MarshalText() // it sorts, and entries share their slices
		text = append(append(strconv.AppendInt(text, int64(shard), 10), ':'), parents...)
	}
	return text, nil
}

func (w *waits) UnmarshalText(text []byte) error {
	*w = waits{}
	total := 0
	for wait := range strings.FieldsSeq(string(text)) {
		number, list, _ := strings.Cut(wait, ":")
		var parents shardSet
		shard, err := strconv.Atoi(number)
		if err == nil {
			err = parents.UnmarshalText([]byte(list))
		}
		if total += len(parents); err != nil || len(parents) == 0 || total > maxSetSize {
			return fmt.Errorf("%.40q is not a shard number with its parents", wait)
		}
		(*w)[plan.Shard(shard)] = parents
	}
	return nil
}
