// Package storeurl opens any kind of store by its URL.
package storeurl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/store/redisstore"
)

const forms = "want tcp://HOST:PORT, file:///PATH or redis://HOST:PORT"

// Open opens the store that a URL names, waiting until ctx ends for its server:
//
//	tcp://host[:port]            see [store.Dial]; the port is 29500 by default
//	file:///path[?world_size=n]  see [store.OpenFile]; file:path is relative
//	redis://host[:port][/db]     see [redisstore.Open]; also rediss://
func Open(ctx context.Context, rawURL string) (store.Store, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, errors.New("store: malformed URL: " + forms) // the cause may quote a password
	}
	bad := func(cause string) (store.Store, error) {
		return nil, fmt.Errorf("store URL %q: %s", u.Redacted(), cause)
	}
	if u.Fragment != "" {
		return bad("write # as %23")
	}
	switch u.Scheme {
	case "redis", "rediss":
		return redisstore.Open(ctx, rawURL)
	case "tcp":
		if u.Hostname() == "" || u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != "" {
			return bad("want tcp://HOST:PORT")
		}
		port := cmp.Or(u.Port(), "29500")
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return bad("the port must be from 1 to 65535")
		}
		client, err := store.Dial(ctx, net.JoinHostPort(u.Hostname(), port))
		if err != nil {
			return nil, err
		}
		return client, nil
	case "file":
		path, worldSize, err := parseFile(u)
		if err != nil {
			return bad(err.Error())
		}
		return store.OpenFile(ctx, path, worldSize)
	}
	return bad(forms)
}

func parseFile(u *url.URL) (path string, worldSize int, err error) {
	path = u.Path
	if u.Opaque != "" {
		if path, err = url.PathUnescape(u.Opaque); err != nil {
			return "", 0, err
		}
	}
	if path == "" || u.Host != "" && u.Host != "localhost" {
		return "", 0, errors.New("want file:///ABSOLUTE/PATH or file:RELATIVE/PATH")
	}
	if drive := strings.TrimPrefix(path, "/"); filepath.VolumeName(drive) != "" {
		path = drive // file:///C:/dir
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return "", 0, err
	}
	for name := range query {
		if name != "world_size" {
			return "", 0, fmt.Errorf("unknown option %q", name)
		}
		if worldSize, err = strconv.Atoi(query.Get(name)); err != nil || worldSize <= 0 {
			return "", 0, errors.New("world_size must be a positive integer")
		}
	}
	return filepath.FromSlash(path), worldSize, nil
}
