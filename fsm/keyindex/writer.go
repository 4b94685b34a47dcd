package keyindex

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk"
)

// writer makes a run under a temporary name.
type writer struct {
	run   *run
	out   *bufio.Writer
	block []byte
	// Every stride-th entry is sampled. Entries are in order of hash, so that is a fair sample.
	stride int64
}

// createRun starts a run of up to so many entries. It leaves as much free as the reserve takes, since
// a node with less soon stops leading, and the index gives nothing back.
func (x *Index) createRun(covered span, entries int64) (*writer, error) {
	if err := os.Mkdir(x.dir, disk.DirMode); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	volume, err := x.measure()
	if err != nil {
		return nil, err
	}
	if size := fileBytes(entries); volume.Capacity() > 0 && size > (volume.Available-disk.ReserveFor(volume))/4 {
		return nil, fmt.Errorf("it needs %d bytes, which is too much of the %d that are free on the disk", size, volume.Available)
	}
	file, err := os.CreateTemp(x.dir, "*"+disk.Unfinished)
	if err != nil {
		return nil, err
	}
	r := &run{file: file, header: header{Magic: [4]byte([]byte(runMagic)), Version: runVersion, Span: covered, Salt: rand.Uint32()}}
	r.acquire()
	w := &writer{run: r, out: bufio.NewWriterSize(file, 64<<10), stride: 1}
	w.write(make([]byte, headerBytes))
	return w, nil
}

func (w *writer) write(data []byte) {
	_, _ = w.out.Write(data) // A bufio.Writer reports it at Flush.
}

func (w *writer) add(entry Entry) {
	r := w.run
	if r.Count&(w.stride-1) == 0 {
		if r.SampleCount == maxSamples {
			for i := range maxSamples / 2 {
				r.Samples[i] = r.Samples[2*i]
			}
			r.SampleCount, w.stride = maxSamples/2, 2*w.stride
		}
		r.Samples[r.SampleCount].Position = entry.Position
		r.SampleCount++
	}
	r.Count++
	w.block = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(w.block, entry.label), entry.Position)
	if len(w.block) == blockEntries*entryBytes {
		w.endBlock()
	}
}

func (w *writer) endBlock() {
	w.block = withChecksum(w.block, w.run.Salt+uint32(w.run.blocks()-1))
	w.write(w.block)
	w.block = w.block[:0]
}

func withChecksum(data []byte, seed uint32) []byte {
	return binary.LittleEndian.AppendUint32(data, disk.Checksum(seed, data))
}

// finish completes the file, which keeps its temporary name.
func (w *writer) finish(log *commitlog.Log) error {
	if len(w.block) > 0 {
		w.endBlock()
	}
	for i, s := range w.run.samples() {
		w.run.Samples[i].Checksum = log.Header(s.Position).Checksum
	}
	data := make([]byte, headerBytes-checksumBytes)
	_, err := binary.Encode(data, binary.LittleEndian, &w.run.header)
	if err = errors.Join(err, w.out.Flush()); err == nil {
		_, err = w.run.file.WriteAt(withChecksum(data, 0), 0)
	}
	return err
}

func (w *writer) discard() {
	_ = os.Remove(w.run.file.Name()) // The next start removes it if this fails.
	w.run.release()
}
