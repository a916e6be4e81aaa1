// Package surface holds the tests that keep the project's promises: a program
// written against a release keeps working, and a file stored by one still opens.
//
// The records in testdata list the public surface, one promise a line. After
// adding to it on purpose, run go test ./internal/surface -update. That only
// ever adds lines: a line that has been released is never removed.
package surface
