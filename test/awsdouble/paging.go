package awsdouble

import (
	"encoding/base64"
	"slices"
	"strings"
)

// paging is how an operation pages.
type paging struct {
	size, token           string // the parameters
	fallback, least, most int
	badToken              string // the code for a token that was never given out
}

// page returns the rows that the request asks for in the order of their keys, and a token if more
// follow. A token holds a key, not a position, so that changes between pages skip nothing.
func page[T any](r *request, p paging, rows []T, key func(T) string) (some []T, next string) {
	const mark = "after "
	size := r.capped(r.in.number(p.size, p.fallback, p.least, p.most))
	if token := r.in.str(p.token); token != "" {
		text, err := base64.RawURLEncoding.DecodeString(token)
		last, marked := strings.CutPrefix(string(text), mark)
		if err != nil || !marked {
			refuse(p.badToken, "The token '%s' is invalid", token)
		}
		rows = filterSlice(rows, func(row T) bool { return key(row) > last })
	}
	rows = slices.SortedFunc(slices.Values(rows), func(a, b T) int { return strings.Compare(key(a), key(b)) })
	if len(rows) <= size {
		return rows, ""
	}
	return rows[:size], base64.RawURLEncoding.EncodeToString([]byte(mark + key(rows[size-1])))
}

func (c *Cloud) capped(size int) int {
	if c.opts.PageSize > 0 {
		return min(size, c.opts.PageSize)
	}
	return size
}

func itself(s string) string { return s }
