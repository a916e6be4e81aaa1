package store

// ListenPlain is Listen as it is on systems other than Linux.
func ListenPlain(addr string, opts ServerOptions) (*Server, error) {
	return listen(addr, opts, (*Server).startPlain)
}
