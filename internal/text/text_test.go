package text

import (
	"cmp"
	"testing"
)

func TestCompareIsNaturalAndTotal(t *testing.T) {
	sorted := []string{
		"", "0", "00", "01", "1", "2", "10", "99999999999999999999999", "a", "a/2", "a1", "a1b", "a02", "a2", "a10",
		"a10b9", "a10b10", "b",
	}
	for i, a := range sorted {
		for j, b := range sorted {
			if got := Compare(a, b); got != cmp.Compare(i, j) {
				t.Errorf("Compare(%q, %q) = %d", a, b, got)
			}
		}
	}
}

func TestWording(t *testing.T) {
	for got, want := range map[string]string{
		Ranks([]int{3}):             "rank 3",
		Ranks([]int{5, 0, 1, 2, 2}): "ranks 0-2, 5",
		Ranks([]int{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 19}): "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 3 more",
		List([]string{"a", "b", "c"}, 3):                    "a, b and c",
		List([]string{"a", "b", "c"}, 1):                    "a and 2 more",
		Name("größe/a b"):                                   "größe/a b",
		Name("\x1b[2J"):                                     `"\x1b[2J"`,
		Name("a\u202eb"):                                    `"a\u202eb"`,
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestNearest(t *testing.T) {
	names := []string{"loss", "net_1/sum_grad", "net/sum"}
	if near, far := Nearest("net/sum_grad", names), Nearest("optimizer", names); near != 1 || far != -1 {
		t.Errorf("got %d and %d", near, far)
	}
}
