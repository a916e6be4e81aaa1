package finding

// These are found when the ranks of a PyTorch job agree on the order of their fx graphs.

// CallsIndistinct is two collectives of one rank that have the same key.
type CallsIndistinct struct {
	Rank       int
	Key, Group string
	Ops        [2]Node
}

func (CallsIndistinct) Class() Class { return Class{"calls-indistinct", Obstacle} }

// MemberNotAgreeing is a rank that is in a collective's group, but not among those that agree.
type MemberNotAgreeing struct {
	Group string
	Rank  int
}

func (MemberNotAgreeing) Class() Class { return Class{"member-not-agreeing", Obstacle} }

// OpaqueCallAstray is a call that may hide a collective, and that two ranks make on
// different sides of one that shows.
type OpaqueCallAstray struct {
	Callee, Key string
	Ops         [2]Node
}

func (OpaqueCallAstray) Class() Class { return Class{"opaque-call-astray", Obstacle} }

// OrderUnproved is a plan that could not be proved safe, with its warnings in words.
type OrderUnproved struct{ Warnings []string }

func (OrderUnproved) Class() Class { return Class{"order-unproved", Obstacle} }

// NoProcessGroup is a rank that has ordered its graph by key, since it cannot reach the others.
type NoProcessGroup struct{ Digest string }

func (NoProcessGroup) Class() Class { return Class{"no-process-group", Assumption} }

// KeysFromInputs goes with a mismatch, and says how the collectives were matched.
type KeysFromInputs struct{}

func (KeysFromInputs) Class() Class { return Class{"keys-from-inputs", Note} }

// EffectsKeepOrder goes with a deadlock, and says where edges that the user never wrote come from.
type EffectsKeepOrder struct{}

func (EffectsKeepOrder) Class() Class { return Class{"effects-keep-order", Note} }
