package relay

import "net"

// Attach adds conn to the memory account of far, for an owner that copies between the two by itself instead of calling
// Stream. It keeps the socket's buffers small, and resets it if the flow is shed. The owner calls Moved as it copies.
func Attach(conn *net.TCPConn, far Circuit) {
	b, hasBudget := far.(Budgeted)
	if !hasBudget {
		return
	}
	socket, err := newTCPSocket(conn, b.Account())
	if err != nil {
		return // it is closed, and so holds nothing
	}
	LimitUnsent(socket.raw, unsentLimit)
	if !socket.fixed {
		socket.fixReceiveBuffer(receiveBuffer)
	}
	b.Account().Watch(watched{socket, func(error) { Reset(conn) }})
}

// Moved tells the memory budget that data has moved through far, so that it is not taken for stalled.
func Moved(far Circuit) {
	b, hasBudget := far.(Budgeted)
	if hasBudget {
		b.Account().Moved()
	}
}
