package s3

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// An object's path is the store's prefix and the key. The keys of ordinary
// groups stay as they are. Others get escapes, which start with a tilde, for
// what XML listings or servers that keep objects as files cannot take.
const (
	// maxSegment leaves room for the two marks below in a file name of 255 bytes.
	maxSegment = 250
	continued  = "~~/" // ends a piece of a longer segment
	literal    = "~-"  // starts a segment that is blank or all dots
)

var escaper, unescaper = func() (*strings.Replacer, *strings.Replacer) {
	special := []string{"~", `\`, "\x7f", "\ufffe", "\uffff"}
	for control := range ' ' {
		special = append(special, string(control))
	}
	var forth, back []string
	for _, text := range special {
		escape := fmt.Sprintf("~%X", text)
		forth, back = append(forth, text, escape), append(back, escape, text)
	}
	return strings.NewReplacer(forth...), strings.NewReplacer(back...)
}()

var unmarker = strings.NewReplacer(continued, "", literal, "")

func (s *Store) path(key string) string {
	segments := strings.Split(escaper.Replace(key), "/")
	for i, segment := range segments {
		segments[i] = fitSegment(segment)
	}
	return s.prefix + strings.Join(segments, "/")
}

func (s *Store) folderPath(folder string) string {
	return s.path(strings.TrimSuffix(folder, "/")) + "/"
}

func (s *Store) key(path string) string {
	return unescaper.Replace(unmarker.Replace(strings.TrimPrefix(path, s.prefix)))
}

func fitSegment(segment string) string {
	if len(segment) > maxSegment {
		cut := maxSegment
		for !utf8.RuneStart(segment[cut]) && cut > maxSegment-utf8.UTFMax {
			cut--
		}
		return segment[:cut] + continued + fitSegment(segment[cut:])
	}
	if strings.Trim(strings.TrimSpace(segment), ".") == "" {
		return literal + segment
	}
	return segment
}
