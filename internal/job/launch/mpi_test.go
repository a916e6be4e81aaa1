package launch

import (
	"net/netip"
	"strings"
	"testing"
)

func TestTheStoreTakesOneAddress(t *testing.T) {
	// Rank 0's machine comes first.
	for machines, want := range map[string]string{
		"192.0.2.1/24": "127.0.0.1",
		"203.0.113.9/24 192.0.2.1/24, 192.0.2.2/24": "192.0.2.1",
		// Each has a bridge with the same address.
		"198.51.100.1/24 192.0.2.1/24, 198.51.100.1/24 192.0.2.2/24":                     "192.0.2.1",
		"198.51.100.1/24 2001:db8::1/64, 198.51.100.2/24 2001:db8::2/64, 2001:db8::3/64": "2001:db8::1",
		"192.0.2.1/32, 203.0.113.2/32":                                                   "192.0.2.1", // routed
		"198.51.100.1/24, 198.51.100.1/24":                                               "no address",
	} {
		var all []machine
		for addrs := range strings.SplitSeq(machines, ",") {
			var m machine
			for addr := range strings.FieldsSeq(addrs) {
				m.addrs = append(m.addrs, netip.MustParsePrefix(addr))
			}
			if all != nil {
				m = decodeMachine(m.encode())
			}
			all = append(all, m)
		}
		if got, err := all[0].addressFor(all[1:]); got.String() != want &&
			(err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, %v; want %s", machines, got, err, want)
		}
	}
}
