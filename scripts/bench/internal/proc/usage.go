package proc

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// tick is the unit of /proc's times, which Linux fixes for user space.
const tick = 10 * time.Millisecond

// CPU returns the user and system time of processes. One that has exited counts as zero.
func CPU(pids ...int) (total time.Duration) {
	for _, pid := range pids {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		// The name may hold spaces, so fields count from its closing bracket.
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) < 13 {
			continue
		}
		user, _ := strconv.Atoi(fields[11])
		kernel, _ := strconv.Atoi(fields[12])
		total += time.Duration(user+kernel) * tick
	}
	return total
}

// Written returns the bytes that a process has sent to its disks.
func Written(pid int) float64 {
	io, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
	bytes, _ := strconv.ParseFloat(field(string(io), "write_bytes"), 64)
	return bytes
}

// Stolen returns this virtual machine's CPU steal time, summed over its cores.
func Stolen() time.Duration {
	stat, _ := os.ReadFile("/proc/stat")
	total, _, _ := strings.Cut(string(stat), "\n")
	fields := strings.Fields(total)
	if len(fields) < 9 {
		return 0
	}
	ticks, _ := strconv.Atoi(fields[8])
	return time.Duration(ticks) * tick
}

// Memory returns some processes' resident MiB: the anonymous part, and all of
// it. The whole includes mapped files, which the kernel can take back.
func Memory(pids ...int) (anonymous, resident float64) {
	for _, pid := range pids {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		anonymous += mebibytes(string(status), "RssAnon")
		resident += mebibytes(string(status), "VmRSS")
	}
	return anonymous, resident
}

// Machine returns the processor's name, the MiB of memory and the kernel's release.
func Machine() (processor string, memory float64, kernel string) {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	meminfo, _ := os.ReadFile("/proc/meminfo")
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return field(string(cpuinfo), "model name"), mebibytes(string(meminfo), "MemTotal"), strings.TrimSpace(string(release))
}

func mebibytes(text, name string) float64 {
	kibibytes, _ := strconv.ParseFloat(strings.TrimSuffix(field(text, name), " kB"), 64)
	return kibibytes / 1024
}

func field(text, name string) string {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
