// Package surface holds the tests that keep the project's two promises: a program
// that follows a release's user docs keeps working, and what users stored with a
// release still opens whole.
//
// The records in testdata list what those docs show and what those files hold, one
// promise a line. Anything else may be added, changed or removed without touching
// them. docs/compatibility.md says when a line comes or goes.
//
// At a release, add what -v -unrecorded prints. Remove a line only with its upgrade step in CHANGELOG.md, and never
// change a stored file.
package surface
