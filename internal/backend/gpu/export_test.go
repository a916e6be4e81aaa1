package gpu

var StuckAfter = &stuckAfter
