package trace

import (
	"regexp"
	"slices"
	"strings"
)

// library matches the frames that are not the user's own: those of installed packages, of Python
// itself, and of the training frameworks, which people often run from a checkout.
var library = regexp.MustCompile(`^<frozen |(^|/)(site-packages|dist-packages|lib/python3[.\d]*|megatron|deepspeed|` +
	`transformers|accelerate|lightning|pytorch_lightning|lightning_fabric|torchmetrics)/`)

// SourceOf returns the line to show for a stack that has none of the framework's frames: the
// innermost that is the user's own and, if a library made the call for it, that one too.
func SourceOf(stack []Frame) string {
	own := slices.IndexFunc(stack, func(f Frame) bool { return !library.MatchString(f.Text) })
	if own <= 0 {
		return stack[0].Text
	}
	via := stack[0].Text
	if _, inPackage, ok := strings.Cut(via, "-packages/"); ok {
		via = inPackage
	}
	return stack[own].Text + ", via " + via
}
