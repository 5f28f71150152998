"""Follows Orthanc's stable series. Every step can be repeated, since results have fixed UIDs."""

import time
from collections import Counter
from dataclasses import dataclass

from cstd.bridge.orthanc import Gone, Orthanc
from cstd.bridge.rules import Facts, Rule, Rules
from cstd.bridge.state import State
from cstd.client import Client
from cstd_denoising.options import Options
from cstd_shared.errors import Conflict, CstdError, InvalidInput, TooLarge
from cstd_shared.logs import log, log_fault

POLL_SECONDS = 1


@dataclass(frozen=True)
class Bridge:
    orthanc: Orthanc
    client: Client
    state: State
    rules: Rules
    forward_to: str | None

    def run(self) -> None:
        complained = False
        while True:
            try:
                self._catch_up()
            except CstdError as error:
                if not complained:
                    log.warning("Waiting for Orthanc: %s", error)
                complained = True
            else:
                complained = False
                for series in self.state.due():
                    self._attempt(series)
            time.sleep(POLL_SECONDS)

    def _catch_up(self) -> None:
        done = False
        while not done:
            cursor = self.state.cursor()
            series, last, done = self.orthanc.changes(cursor)
            if last < cursor:  # Orthanc has a new database, whose changes count from 0.
                last, done = 0, False
            if last != cursor:
                self.state.advance(last, series)

    def _attempt(self, id_: str) -> None:
        """Orthanc's ids are hashes of patients' ids, so the log has only their start."""
        try:
            self._catch_up()  # Or images that came meanwhile would queue the series a second time.
            if self._process(id_):
                self.state.finish(id_)
        except (Gone, TooLarge) as error:
            log.error("Series %.8s is dropped: %s", id_, error)
            self.state.finish(id_)
        except CstdError as error:
            log.warning("Series %.8s will be tried again: %s", id_, error)
            self.state.postpone(id_)
        except Exception as error:
            log_fault(error)
            self.state.postpone(id_)

    def _process(self, id_: str) -> bool:
        """Whether the series is dealt with; if not, images are still arriving."""
        series = self.orthanc.stable_series(id_)
        if series is None:
            return False
        rule = self.rules.first_for(series)
        if rule is None or series.ours:
            return True
        others = self.orthanc.stable_study(series.study) if rule.guide else []
        if others is None:
            return False
        for guide in others:
            described = rule.guide and rule.guide.search(guide.description)
            if described and guide.uid != series.uid and not guide.ours:
                try:
                    return self._denoise(id_, series, rule, guide)
                except (Conflict, InvalidInput) as error:
                    log.warning("Series %.8s goes without a guide: %s", id_, error)
        return self._denoise(id_, series, rule, None)

    def _denoise(self, id_: str, series: Facts, rule: Rule, guide: Facts | None) -> bool:
        options = Options(
            strength=rule.strength,
            force=rule.force,
            guide=guide.uid if guide else "echo",
            require_retrieval=True,
        )
        files = self.orthanc.files(series) + (self.orthanc.files(guide) if guide else [])
        stored, counts = [], Counter[str]()
        for entry, content in self.client.denoise_series(files, options):
            counts[entry.code or entry.status] += 1
            if content is not None:
                stored.append(self.orthanc.store(content))
        if self.forward_to and stored:
            self.orthanc.forward(self.forward_to, stored)
        log.info("Series %.8s: %s", id_, ", ".join(f"{n} {what}" for what, n in counts.items()))
        return True
