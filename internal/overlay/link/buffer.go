package link

import "sync"

const (
	// bufferStep is the difference in size between one pool of buffers and the next. It is small, so that a buffer takes
	// little more than the memory budget counts for it.
	bufferStep = 256
	// Go allocates whole pages for anything above pagedAbove, so there one pool for each count of pages wastes nothing.
	pageSize, pagedAbove = 8 << 10, 32 << 10
)

var bufferPools [(tagBlock+bulkMessage+macSize)/bufferStep + 2]sync.Pool

// buffer holds a payload's data, behind the headroom that the cipher needs. A nil buffer holds no data.
type buffer struct{ bytes []byte }

// newBuffer returns a buffer for size bytes, which are not cleared.
func newBuffer(size int) *buffer {
	if size == 0 {
		return nil
	}
	size += headroom
	steps := (size + bufferStep - 1) / bufferStep
	if size > pagedAbove {
		steps = (size + pageSize - 1) / pageSize * (pageSize / bufferStep)
	}
	if steps < len(bufferPools) {
		if b, ok := bufferPools[steps].Get().(*buffer); ok {
			b.bytes = b.bytes[:size]
			return b
		}
	}
	return &buffer{make([]byte, size, steps*bufferStep)}
}

func bufferOf(data []byte) *buffer {
	b := newBuffer(len(data))
	copy(b.data(), data)
	return b
}

func (b *buffer) data() []byte {
	if b == nil {
		return nil
	}
	return b.bytes[headroom:]
}

func (b *buffer) size() int { return len(b.data()) }

// recycle returns the buffer to its pool. Nothing may use it or its data afterwards.
func (b *buffer) recycle() {
	if b != nil && cap(b.bytes)/bufferStep < len(bufferPools) {
		bufferPools[cap(b.bytes)/bufferStep].Put(b)
	}
}
