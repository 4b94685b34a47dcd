package archive

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func streamOf(t *testing.T, header *statepb.ArchiveHeader, content string) *Stream {
	header.FilesBytes = int64(len(content))
	stream, err := Encode(header, io.NopCloser(strings.NewReader(content)))
	if err != nil {
		t.Fatal(err)
	}
	return stream
}

func joined(t *testing.T, shards ...uint32) *Stream {
	var parts Parts
	for _, shard := range shards {
		parts = append(parts, Part{shard, streamOf(t, &statepb.ArchiveHeader{}, fmt.Sprint("files of ", shard))})
	}
	whole, err := Join(parts, streamOf(t, &statepb.ArchiveHeader{Manifest: []byte("list")}, "names"), 7)
	if err != nil {
		t.Fatal(err)
	}
	return whole
}

// groupsIn reads only the files of shard 2, so the others are left to EachGroup.
func groupsIn(source io.Reader) (found string, err error) {
	r, err := NewReader(source)
	if err != nil {
		return "", err
	}
	err = r.EachGroup(func(shard uint32, group *Reader) (err error) {
		var content []byte
		if shard == 2 {
			content, err = io.ReadAll(group)
		}
		found += fmt.Sprintf("%d:%s ", shard, content)
		return err
	})
	return found, err
}

func TestASplitArchiveRefusesEveryWrongBitAndEveryCut(t *testing.T) {
	whole := joined(t, 2, 0)
	data, err := io.ReadAll(whole)
	if err != nil || int64(len(data)) != whole.Size {
		t.Fatalf("got %d of %d bytes, and %v", len(data), whole.Size, err)
	}
	if found, err := groupsIn(iotest.OneByteReader(bytes.NewReader(data))); err != nil || found != "0: 2:files of 2 4294967295: " {
		t.Fatalf("found %q, %v", found, err)
	}
	for at := len(magic); at < len(data); at++ {
		wrong := bytes.Clone(data)
		wrong[at] ^= 1 << (at % 8)
		for how, input := range map[string][]byte{"a wrong bit": wrong, "a cut": data[:at], "more bytes": append(bytes.Clone(data), 0)} {
			if _, err := groupsIn(bytes.NewReader(input)); fault.CodeOf(err) != apipb.Code_DAMAGED {
				t.Fatalf("%s at byte %d gave %v", how, at, err)
			}
		}
	}
}

func TestASplitArchiveListsEachShardOnce(t *testing.T) {
	for _, shards := range [][]uint32{{0, 1, 1}, {0, 64}} {
		if _, err := groupsIn(joined(t, shards...)); !strings.Contains(fmt.Sprint(err), "claims to be shard") {
			t.Errorf("the shards %v gave %v", shards, err)
		}
	}
}

func TestAPartThatFailsIsNamed(t *testing.T) {
	failing := &Stream{Reader: iotest.ErrReader(errors.New("the node has gone")), Closer: io.NopCloser(nil), Size: 1}
	whole, err := Join(Parts{{3, failing}}, streamOf(t, &statepb.ArchiveHeader{}, "names"), 7)
	if err == nil {
		_, err = io.ReadAll(whole)
	}
	if fmt.Sprint(err) != "shard 3: the node has gone" {
		t.Fatalf("got %v", err)
	}
}
