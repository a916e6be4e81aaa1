package text

import "fmt"

// Lists writes lists of numbers as "{{0,1},{2,3}}", but stops after about limit bytes.
func Lists(lists [][]int, limit int) string {
	b := []byte{'{'}
	for i, list := range lists {
		if i > 0 {
			b = append(b, ',')
		}
		for j, id := range list {
			if len(b) > limit {
				return string(b) + "...}"
			}
			b = fmt.Append(append(b, "{,"[min(j, 1)]), id)
		}
		b = append(b, '}')
	}
	return string(b) + "}"
}
