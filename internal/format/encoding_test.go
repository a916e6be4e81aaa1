package format

import "testing"

func TestDecodeCopiesOnlyUTF16(t *testing.T) {
	for _, content := range []string{"{}", "\xef\xbb\xbf{}", "\n\x00\xff\xfe\xd8", "\xff"} {
		data := []byte(content)
		text, _, err := Decode(data)
		if err != nil || len(text) == 0 || &text[len(text)-1] != &data[len(data)-1] {
			t.Errorf("%q: got %q, %v", content, text, err)
		}
	}
}

func TestDecodeTellsDamageFromText(t *testing.T) {
	for content, want := range map[string]string{
		"\xff\xfea\x00\x3d\xd8\x00\xde": "a\U0001F600",
		"\xfe\xff\xff\xfd\x00a":         "\ufffda",
		"\xff\xfe\xff\xfea\x00":         "\ufeffa",
		"\xff\xfea\x00\x3d\xd8b\x00":    "", // half of a surrogate pair
		"\xff\xfea\x00b":                "", // half of a code unit
	} {
		text, e, err := Decode([]byte(content))
		if want == "" && err == nil || want != "" && (err != nil || string(text) != want) {
			t.Errorf("%q: got %q, %v", content, text, err)
		}
		if back := string(e.encode(text)); want != "" && back != content {
			t.Errorf("%q came back as %q", content, back)
		}
	}
}
