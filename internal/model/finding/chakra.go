package finding

// These are found on the nodes of Chakra execution traces, and come wrapped in a [Located].

// DependencyMissing is a dependency on a node that the file does not hold.
type DependencyMissing struct{ ID uint64 }

func (DependencyMissing) Class() Class { return Class{"dependency-missing", Doubt} }

// NodeMayCommunicate is a node that has some marks of a collective, and was read as compute.
type NodeMayCommunicate struct{}

func (NodeMayCommunicate) Class() Class { return Class{"node-may-communicate", Doubt} }

// UnknownCommType is a collective of a kind that is not known.
type UnknownCommType struct{ CommType int64 }

func (UnknownCommType) Class() Class { return Class{"unknown-comm-type", Doubt} }

// TransferLeftOut is a send or a receive whose other end is not there to compare it with.
type TransferLeftOut struct{}

func (TransferLeftOut) Class() Class { return Class{"transfer-left-out", Doubt} }
