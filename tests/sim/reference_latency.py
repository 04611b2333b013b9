"""Latency in slow, plain Python: when news reaches a trader, and when its messages reach the exchange."""

import bisect
import zlib

from lob_gym.data.layout import NS


def splitmix(state):
    bits = (state + 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


class Network:
    def __init__(self, tape, task, start_ns):
        self.task = task
        self.times = tape.events["time"].tolist()
        self.first_quote_ns = int(tape.quoted_ns[0, 0])
        self.recorded = None
        if task.feed_latency == "recorded":
            pairs = list(zip(self.times, tape.received_ns.tolist(), strict=True))
            self.recorded = [max(got for at, got in pairs if at <= time_ns) for time_ns in self.times]
        key = zlib.crc32(ascii((tape.info.venue, tape.info.ticker, tape.info.date)).encode())
        self.seed = splitmix(start_ns ^ key)

    def draw(self, latency, occasion):
        values = [round(seconds * NS) for seconds in (latency if isinstance(latency, tuple) else [latency])]
        luck = splitmix(self.seed ^ occasion % 2**64) % 2**60
        if len(values) > 2:
            return values[luck % len(values)]
        return values[0] + luck % (values[-1] - values[0] + 1)

    def arrives(self, sent_ns):
        return sent_ns + self.draw(self.task.latency, sent_ns)

    def received(self, time_ns):
        if self.recorded:
            i = max(0, bisect.bisect_right(self.times, time_ns) - 1)
            return min([self.recorded[i] + time_ns - self.times[i], *self.recorded[i + 1 :]])
        latency = self.task.feed_latency
        if not isinstance(latency, tuple):
            return time_ns + round(latency * NS)
        length_ns = 2**26
        while length_ns <= round(latency[-1] * NS) - round(latency[0] * NS):
            length_ns *= 2
        period = time_ns // length_ns
        last_times = [time_ns, *((period - back) * length_ns - 1 for back in range(4))]
        return max(at + self.draw(latency, ~(at // length_ns)) for at in last_times)

    def known(self, clock_ns):
        """The latest time that has been heard of, by bisection."""
        times = range(self.first_quote_ns, max(clock_ns, self.first_quote_ns) + 1)
        return times[max(0, bisect.bisect_right(times, clock_ns, key=self.received) - 1)]

    def stall(self, now_ns, clock_ns, i):
        return max(0, clock_ns - self.recorded[i] - (now_ns - self.times[i])) if self.recorded else 0
