package textfile

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// Read returns the text of a regular file of at most limit bytes, as UTF-8 with no byte order mark and with "\n" at
// the ends of its lines. The null device counts as an empty file.
func Read(path string, limit int64) (string, error) {
	if path == os.DevNull {
		return "", nil
	}
	// Without O_NONBLOCK, opening a FIFO waits for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if err := regular(path, info); err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return "", err
	}
	if int64(len(data)) > limit {
		return "", fmt.Errorf("%s is larger than the limit of %d bytes", path, limit)
	}
	return normalize(data), nil
}

func regular(path string, info fs.FileInfo) error {
	switch mode := info.Mode(); {
	case mode.IsRegular():
		return nil
	case mode.IsDir():
		return fmt.Errorf("%s is a directory, not a file", path)
	case mode&fs.ModeNamedPipe != 0:
		return fmt.Errorf("%s is a pipe, not a file", path)
	default:
		return fmt.Errorf("%s is a device or socket, not a file", path)
	}
}
