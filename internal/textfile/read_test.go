package textfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestReadSaysWhatIsWrong(t *testing.T) {
	dir := t.TempDir()
	file, pipe := filepath.Join(dir, "file"), filepath.Join(dir, "pipe")
	if err := errors.Join(os.WriteFile(file, []byte("abc\r\n"), 0o600), syscall.Mkfifo(pipe, 0o600)); err != nil {
		t.Fatal(err)
	}
	if text, err := Read(file, 5); text != "abc\n" || err != nil {
		t.Errorf("at the limit: %q, %v", text, err)
	}
	for path, words := range map[string]string{file: "limit of 4 bytes", pipe: "is a pipe", dir: "is a directory"} {
		if _, err := Read(path, 4); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want an error with %q", err, words)
		}
	}
	if _, err := Read(file+"2", 4); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("absent file: %v", err)
	}
}
