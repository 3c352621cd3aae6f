package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

// maxFruitlessTries is how often in a row a download may be resumed without receiving a byte.
const maxFruitlessTries = 3

var errWrongHash = errors.New("its bytes do not have the hash that the hub gave")

// download puts a file into its snapshot, and fetches its blob unless the cache has that.
func (f *fetch) download(ctx context.Context, file string, info fileInfo) error {
	lock, err := f.cache.lock(ctx, info.etag)
	if err != nil {
		return err
	}
	defer lock.Close()
	if blob := f.cache.blob(info.etag); !exists(blob) {
		partial := blob + ".incomplete"
		resumed := exists(partial)
		err := f.complete(ctx, file, info, partial)
		if resumed && errors.Is(err, errWrongHash) { // the part from before was damaged, and is gone now
			err = f.complete(ctx, file, info, partial)
		}
		if err != nil {
			return err
		}
		if err := os.Rename(partial, blob); err != nil {
			return err
		}
	}
	return f.cache.link(f.commit, file, info.etag)
}

// complete downloads what a partial file lacks, and checks its hash. After an interruption the file
// stays, to be resumed. With a wrong hash it is removed.
func (f *fetch) complete(ctx context.Context, file string, info fileInfo, partial string) error {
	out, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	d := &transfer{fetch: f, file: file, size: info.size, out: out}
	err = d.run(ctx)
	if err == nil {
		err = errors.Join(checkHash(out, info), out.Sync())
	}
	err = errors.Join(err, out.Close())
	if errors.Is(err, errWrongHash) {
		return errors.Join(err, os.Remove(partial))
	}
	return err
}

// checkHash compares a file with its etag, which is a SHA-256 for a large file and Git's hash for a
// small one. A mirror may give some other etag, and then only the size has been checked.
func checkHash(file io.ReaderAt, info fileInfo) error {
	var sum hash.Hash
	switch want, err := hex.DecodeString(info.etag); {
	case err == nil && len(want) == sha256.Size:
		sum = sha256.New()
	case err == nil && len(want) == sha1.Size:
		sum = sha1.New()
		fmt.Fprintf(sum, "blob %d\x00", info.size)
	default:
		return nil
	}
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, info.size)); err != nil {
		return err
	}
	if !strings.EqualFold(hex.EncodeToString(sum.Sum(nil)), info.etag) {
		return errWrongHash
	}
	return nil
}

// A transfer appends the rest of a file to the part that has arrived.
type transfer struct {
	*fetch
	file       string
	out        *os.File
	done, size int64
}

func (d *transfer) run(ctx context.Context) (err error) {
	d.done, err = d.out.Seek(0, io.SeekEnd)
	if err == nil && d.done > d.size {
		err = d.startOver()
	}
	furthest := d.done
	for fruitless := 0; err == nil && d.done < d.size; {
		err = d.request(ctx)
		fruitless++
		if d.done > furthest {
			furthest, fruitless = d.done, 0
		}
		if errors.As(err, new(unreachableError)) && fruitless < maxFruitlessTries {
			err = context.Cause(ctx)
		}
	}
	return err
}

func (d *transfer) startOver() error {
	d.done = 0
	_, err := d.out.Seek(0, io.SeekStart)
	return errors.Join(err, d.out.Truncate(0))
}

// request asks once for the rest of the file, and writes what arrives.
func (d *transfer) request(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := cmp.Or(d.StallTimeout, DefaultTimeout)
	stalled := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("nothing has arrived for %v", timeout)) })
	defer stalled.Stop()

	header := http.Header{}
	if d.done > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", d.done))
	}
	response, err := d.send(ctx, http.MethodGet, d.file, header)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusPartialContent { // the server sends all of it
		if err := d.startOver(); err != nil {
			return err
		}
	}
	buffer := make([]byte, 256<<10)
	for d.done < d.size {
		stalled.Reset(timeout)
		n, readErr := response.Body.Read(buffer[:min(int64(len(buffer)), d.size-d.done)])
		if _, err := d.out.Write(buffer[:n]); err != nil {
			return err
		}
		d.done += int64(n)
		if d.Progress != nil {
			d.Progress(d.file, d.done, d.size)
		}
		if readErr != nil && d.done < d.size {
			return unreachableError{fmt.Errorf("the download stopped after %d of %d bytes: %w", d.done, d.size, cmp.Or(context.Cause(ctx), readErr))}
		}
	}
	return nil
}
