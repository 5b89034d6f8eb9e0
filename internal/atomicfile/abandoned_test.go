package atomicfile

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestOnlyAbandonedFilesWithoutValueAreRemoved(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "agent.json")
	others := []string{".agent.json.2.tmp", ".agent.json.notes.tmp", ".other.json.3.tmp", "agent.json"}
	for _, name := range append([]string{".agent.json.1.tmp", ".agent.json.1.tmp.link"}, others...) {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	inUse, err := Reserve(path, 1)
	if err != nil {
		t.Fatal(err)
	}
	precious := filepath.Join(dir, others[0])
	if kept := RemoveAbandoned(path, func(file string) bool { return file == precious }); !slices.Equal(kept, []string{precious}) {
		t.Errorf("kept %q", kept)
	}
	if err := inUse.Commit(); err != nil {
		t.Errorf("the file in use: %v", err)
	}
	var left []string
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		left = append(left, entry.Name())
	}
	if !slices.Equal(left, others) {
		t.Errorf("left %q, want %q", left, others)
	}
}
