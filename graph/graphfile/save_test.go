package graphfile

import (
	"context"
	"os"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
)

func save(t *testing.T, out string, p graph.Patch, paths ...string) []string {
	t.Helper()
	notes, err := mustRead(t, paths...).Save(t.Context(), out, p)
	check(t, err)
	return notes
}

func TestSaveFollowsTheName(t *testing.T) {
	enter(t, tree{"a": plain, "b.gz": gz(plain), "c": gz(plain), "out/": ""})
	for _, in := range []string{"a", "b.gz", "c"} {
		save(t, "out/"+in[:1], patch, in)
		save(t, "out/"+in[:1]+".gz", patch, in)
	}
	packed := gz(patched)
	wantTree(t, "out", tree{"a": patched, "a.gz": packed, "b": patched, "b.gz": packed, "c": packed, "c.gz": packed})
}

func TestSaveDirectory(t *testing.T) {
	enter(t, tree{"x/0/g.json": plain, "x/1/g.json": plain, "d/r0": plain, "d/r1.gz": gz(plain), "old/r0": "old",
		"old/mine": "mine"})
	save(t, "same", patch, "x/1/g.json", "x/0/g.json")
	wantTree(t, "same", tree{"0/g.json": patched, "1/g.json": plain})
	save(t, "again", nil, "same")
	wantTree(t, "again", tree{"0/g.json": patched, "1/g.json": plain})
	save(t, "old", patch, "d")
	wantTree(t, "old", tree{"r0": patched, "r1.gz": gz(plain), "mine": "mine"})

	_, err := mustRead(t, "d").SaveInPlace(t.Context(), patch)
	check(t, err)
	wantTree(t, "d", tree{"r0": patched, "r1.gz": gz(plain)})
}

func TestFailedSaveLeavesNothing(t *testing.T) {
	before := tree{"x/0/g": plain, "x/1/g": plain, "out/1/g/": "", "file": "mine"}
	enter(t, before)
	for _, out := range []string{"out", "file", "no/such/place", ""} {
		if _, err := mustRead(t, "x").Save(t.Context(), out, patch); err == nil {
			t.Errorf("saved to %q", out)
		}
	}
	wantTree(t, ".", before)
}

func TestCancelledSaveLeavesNothing(t *testing.T) {
	before := tree{"x/0/g": plain, "x/1/g": plain, "out/": ""}
	enter(t, before)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, out := range []string{"out", "new"} {
		_, err := mustRead(t, "x").Save(ctx, out, patch)
		wantError(t, err, "canceled")
	}
	_, err := mustRead(t, "x").SaveInPlace(ctx, patch)
	wantError(t, err, "canceled")
	wantTree(t, ".", before)
}

// The content of saved_model.pb is the readers' concern, so any format will do.
func model(prefix, graph string, more tree) tree {
	files := tree{prefix + "saved_model.pb": graph, prefix + "variables/v.index": "v", prefix + "assets/": "",
		prefix + ".meta": "m"}
	for path, content := range more {
		files[path] = content
	}
	return files
}

func TestSavedModel(t *testing.T) {
	enter(t, model("m/", plain, tree{"m/fingerprint.pb": "f"}))
	if notes := save(t, "out", nil, "m"); notes != nil {
		t.Errorf("unedited, the notes are %q", notes)
	}
	wantTree(t, "out", model("", plain, tree{"fingerprint.pb": "f"}))
	for _, out := range []string{"out", "new"} {
		if notes := save(t, out, patch, "m"); len(notes) != 1 {
			t.Errorf("the notes are %q", notes)
		}
		wantTree(t, out, model("", patched, nil))
	}

	s := mustRead(t, "m")
	_, err := s.Save(t.Context(), "m/variables/out", patch)
	wantError(t, err, "inside the SavedModel")
	notes, err := s.SaveInPlace(t.Context(), patch)
	check(t, err)
	if len(notes) != 1 {
		t.Errorf("in place, the notes are %q", notes)
	}
	wantTree(t, "m", model("", patched, nil))
}

func TestSavedModelForEachRank(t *testing.T) {
	enter(t, model("job/m0/", plain, model("job/m1/", plain, nil)))
	save(t, "a", patch, "job")
	save(t, "b", patch, "job/m1", "job/m0/")
	for _, out := range []string{"a", "b"} {
		wantTree(t, out, model("m0/", patched, model("m1/", plain, nil)))
	}
	if os.Symlink("..", "job/m1/assets/up") != nil {
		t.Skip("no symbolic links")
	}
	_, err := mustRead(t, "job").Save(t.Context(), "c", patch)
	wantError(t, err, "links to a directory that holds it")
	if _, err := os.Stat("c"); err == nil {
		t.Error("a failed save left its directory")
	}
}
