// Package guard keeps a process and its descendants from changing the machine, with Linux's namespaces.
//
// They see every file, and their own writes, which go to overlays in memory. They have a network of their own with
// nothing but loopback, and see no other process. It needs no privilege and no other program. It guards against
// a program's mistakes, and is not meant to hold one that sets out to escape.
//
// A guard takes two steps, since a Go program cannot enter a user namespace once it runs. The parent starts a child
// with [Attributes], and that child calls [Enter] before it starts anything.
package guard

// A Policy says what passes the guard.
type Policy struct {
	// Writable holds the files and directories in which writes are real. Like all paths here, they are absolute
	// and have no symbolic links.
	Writable []string
	// Network leaves the machine's network in reach.
	Network bool
	// Expected holds directories under which writes are likely. An overlay cannot copy a directory of another
	// user's, as it must before anything beneath is written, so the ways to these are made beforehand.
	Expected []string
	// Stage is an empty directory, on which the guard is built.
	Stage string
	// Room bounds the bytes of what is written to the overlays.
	Room int64
}
