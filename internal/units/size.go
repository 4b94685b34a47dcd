package units

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
)

var sizePattern = regexp.MustCompile(`^(\d{1,30}(?:\.\d{1,30})?) ?([a-z]*)$`)

var sizeUnits = map[string]int64{
	"": 1, "b": 1,
	"k": 1 << 10, "kib": 1 << 10, "kb": 1e3,
	"m": 1 << 20, "mib": 1 << 20, "mb": 1e6,
	"g": 1 << 30, "gib": 1 << 30, "gb": 1e9,
	"t": 1 << 40, "tib": 1 << 40, "tb": 1e12,
}

// ParseSize reads a count of bytes. KiB and K are 1,024 and KB is 1,000, and so on up to T, in
// either case. Libraries disagree with these documented meanings: go-humanize reads 4k as 4,000,
// and docker/go-units treats MB and MiB alike.
func ParseSize(text string) (int64, error) {
	parts := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil || sizeUnits[parts[2]] == 0 {
		return 0, fmt.Errorf("%s is not a size; write it as 512, 4KiB, 100MB or 1.5GiB", fault.Quote(text))
	}
	unit := sizeUnits[parts[2]]
	exact, _ := new(big.Rat).SetString(parts[1])
	exact.Mul(exact, big.NewRat(unit, 1))
	if !exact.IsInt() && (unit == 1 || exact.Cmp(big.NewRat(1, 1)) < 0) {
		return 0, fmt.Errorf("the size %s is not a whole number of bytes", fault.Quote(text))
	}
	whole := new(big.Int).Quo(exact.Num(), exact.Denom())
	if !whole.IsInt64() {
		return 0, fmt.Errorf("the size %s is over the limit of 8 EiB", fault.Quote(text))
	}
	return whole.Int64(), nil
}

// FormatSize rounds a count of bytes for a person to read.
func FormatSize(bytes uint64) string {
	size, unit := float64(bytes), "B"
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if size < 1024 {
			break
		}
		size, unit = size/1024, larger
	}
	return strings.TrimSuffix(strconv.FormatFloat(size, 'f', 1, 64), ".0") + " " + unit
}
