package disk

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestFewAndManyWritesGiveTheSameFiles(t *testing.T) {
	for _, count := range []int{manyWrites - 1, manyWrites} {
		dir := t.TempDir()
		for offset, data := range []string{"a", "bc"} {
			var writes []Write
			for i := range count {
				writes = append(writes, Write{Name: fmt.Sprint(i), Offset: int64(offset), Data: fmt.Append(nil, data, i)})
			}
			if err := noReserve.WriteAllDurable(dir, writes); err != nil {
				t.Fatal(err)
			}
			writes[count-1].Name = "no/such/folder"
			if noReserve.WriteAllDurable(dir, writes) == nil {
				t.Errorf("a failure among %d writes went unreported", count)
			}
		}
		for i := range count {
			if content, err := os.ReadFile(filepath.Join(dir, fmt.Sprint(i))); err != nil || string(content) != fmt.Sprint("abc", i) {
				t.Fatalf("file %d of %d holds %q, %v", i, count, content, err)
			}
		}
	}
}
