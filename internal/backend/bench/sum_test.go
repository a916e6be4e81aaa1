package bench

import "testing"

func TestALargeJobsSumIsExact(t *testing.T) {
	const world = 1 << 16
	sum := pattern(8*period, func(i int) int {
		var total float32
		for rank := range world {
			total += float32(i + term(rank))
		}
		return int(total)
	})
	if wrong := countWrong(sum, world); wrong != 0 {
		t.Errorf("%d elements of a right sum count as wrong", wrong)
	}
}
