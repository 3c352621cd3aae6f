package jobs

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ebb/ebb/internal/format/oip"
)

const chunkBytes = 128 << 10

// A transient error comes from the connection or the server, so the job itself may be fine.
type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

func isTransient(err error) bool {
	_, is := errors.AsType[transient](err)
	return is
}

// fromServer marks an error as transient, unless a retry could not help.
func fromServer(err error) error {
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	if err == nil || refused && refusal.Code < 500 || errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, jetstream.ErrObjectNotFound) {
		return err
	}
	return transient{err}
}

var errDamaged = errors.New("a stored object is incomplete")

// A store is an object store that holds messages of the protocol.
type store struct {
	jetstream.ObjectStore
	bucket string
	// These are the stream behind the store. Any replica answers the first, which is quicker for large messages.
	replicas, leader jetstream.Stream
	conn             *nats.Conn
}

func openStore(ctx context.Context, js jetstream.JetStream, bucket string) (s *store, err error) {
	s = &store{bucket: bucket, conn: js.Conn()}
	s.ObjectStore, err = js.ObjectStore(ctx, bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		s.ObjectStore, err = js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucket, TTL: maxAge, Storage: jetstream.FileStorage})
	}
	if err == nil {
		s.replicas, err = js.Stream(ctx, "OBJ_"+bucket)
	}
	if err == nil {
		s.leader, err = js.Stream(ctx, "OBJ_"+bucket)
	}
	if err == nil {
		readFromLeader(s.leader)
	}
	return s, err
}

// find returns an object's latest description. It also returns the revision of the name, which grows whenever
// an object is stored or deleted under it, and does so even with jetstream.ErrObjectNotFound.
func (s *store) find(ctx context.Context, name string) (info *jetstream.ObjectInfo, revision uint64, err error) {
	message, err := s.leader.GetLastMsgForSubject(ctx, fmt.Sprintf("$O.%s.M.%s", s.bucket, base64.URLEncoding.EncodeToString([]byte(name))))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, 0, jetstream.ErrObjectNotFound
	} else if err != nil {
		return nil, 0, fromServer(err)
	}
	info = new(jetstream.ObjectInfo)
	if err := json.Unmarshal(message.Data, info); err != nil {
		return nil, message.Sequence, errDamaged
	}
	if info.Deleted {
		return nil, message.Sequence, jetstream.ErrObjectNotFound
	}
	return info, message.Sequence, nil
}

func isLost(err error) bool {
	return errors.Is(err, jetstream.ErrObjectNotFound) || errors.Is(err, errDamaged)
}

// inlineBytes is the largest body to send in one message. It leaves space for the headers.
func (s *store) inlineBytes() int { return int(min(chunkBytes, s.conn.MaxPayload()*3/4)) }

func (s *store) put(ctx context.Context, name string, h nats.Header, write func(io.Writer) error) error {
	r, w := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		whole := bufio.NewWriterSize(w, s.inlineBytes()) // each read of the pipe becomes a chunk
		w.CloseWithError(cmp.Or(write(whole), whole.Flush()))
	}()
	_, err := s.Put(ctx, jetstream.ObjectMeta{Name: name, Headers: h, Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(s.inlineBytes())}}, r)
	r.Close()
	<-written
	return fromServer(err)
}

// body reads an object one chunk at a time. The NATS library's own reader would prefetch
// tens of megabytes onto the Go heap.
func (s *store) body(ctx context.Context, info *jetstream.ObjectInfo, head int64) oip.Body {
	r := &chunkReader{info: info, sum: sha256.New(), next: func(from uint64) (*jetstream.RawStreamMsg, error) {
		chunks := jetstream.WithGetMsgSubject(fmt.Sprintf("$O.%s.C.%s", info.Bucket, info.NUID))
		chunk, err := s.replicas.GetMsg(ctx, from, chunks)
		if err != nil { // a replica that is behind lacks the chunk, but never has another in its place
			return s.leader.GetMsg(ctx, from, chunks)
		}
		return chunk, nil
	}}
	return oip.Body{Reader: r, Head: head, Size: int64(info.Size)}
}

type chunkReader struct {
	info     *jetstream.ObjectInfo
	next     func(from uint64) (*jetstream.RawStreamMsg, error)
	sum      hash.Hash
	sequence uint64
	read     uint32
	rest     []byte
}

func (r *chunkReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if r.read == r.info.Chunks {
			if jetstream.GetObjectDigestValue(r.sum) != r.info.Digest {
				return 0, errDamaged
			}
			return 0, io.EOF
		}
		chunk, err := r.next(r.sequence + 1)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return 0, errDamaged
		} else if err != nil {
			return 0, fromServer(err)
		}
		r.sum.Write(chunk.Data)
		r.sequence, r.read, r.rest = chunk.Sequence, r.read+1, chunk.Data
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
