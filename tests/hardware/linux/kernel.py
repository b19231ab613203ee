"""Makes a cpufreq folder answer writes as the kernel does. A plain file cannot refuse or clamp one."""

import errno

from clmap.hardware.linux import cpufreq, host, sysfs

FLOOR, CEILING = "scaling_min_freq", "scaling_max_freq"


class Time:
    """Stands in for the `time` module. It passes only in `sleep`, so a busy machine changes nothing."""

    def __init__(self):
        self.now_s, self.pending = 0.0, []

    def monotonic(self):
        return self.now_s

    perf_counter = monotonic

    def sleep(self, seconds):
        self.now_s += seconds
        while self.pending and self.pending[0][0] <= self.now_s:
            self.pending.pop(0)[1]()


class Kernel:
    """`old` refuses limits that cross. `cap_khz` is a thermal cap. `delay_s` passes before a write shows."""

    def __init__(self, monkeypatch, folder, *, old=False, cap_khz=10**8, delay_s=0.0, refuses=()):
        self.folder, self.old, self.cap_khz, self.delay_s = folder.resolve(), old, cap_khz, delay_s
        self.refuses = refuses
        names = (FLOOR, CEILING, "scaling_governor", "scaling_setspeed")
        self.asked = {name: (folder / name).read_text().strip() for name in names}
        self.writes, self.refused = [], []
        self._plain_write, self.time = sysfs.write, Time()
        monkeypatch.setattr(sysfs, "write", self._write)
        for module in (cpufreq, host):
            monkeypatch.setattr(module, "time", self.time)
        self.show()

    def _write(self, path, text):
        if path.parent.resolve() != self.folder:
            return self._plain_write(path, text)
        asked = {**self.asked, path.name: text.strip()}
        crossed = self.old and int(asked[FLOOR]) > int(asked[CEILING])
        unsupported = path.name == "scaling_setspeed" and asked["scaling_governor"] != "userspace"
        if crossed or unsupported or text.strip() in self.refuses:
            self.refused.append((path.name, text.strip()))
            raise OSError(errno.EINVAL, "Invalid argument", str(path))
        self.asked = asked
        self.writes.append((path.name, text.strip()))
        if self.delay_s:
            self.time.pending.append((self.time.now_s + self.delay_s, self.show))
        self.show(settled=not self.delay_s)

    def show(self, settled=True):
        governor, speed = self.asked["scaling_governor"], self.asked["scaling_setspeed"]
        ceiling = min(int(self.asked[CEILING]), self.cap_khz)
        floor = min(int(self.asked[FLOOR]), ceiling)
        held = governor == "userspace" and speed.isdigit()
        files = {"scaling_governor": governor, "scaling_setspeed": speed if held else "<unsupported>"}
        if settled:
            current = min(max(int(speed), floor), ceiling) if held else ceiling
            files |= {FLOOR: floor, CEILING: ceiling, "scaling_cur_freq": current}
        for name, value in files.items():
            (self.folder / "next").write_text(f"{value}\n")
            (self.folder / "next").replace(self.folder / name)
