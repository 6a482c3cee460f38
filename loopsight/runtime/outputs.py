"""The exporters of a service, and how they take on new settings."""

from collections.abc import Callable

from exporters.otel.exporter import OtelExporter
from exporters.protocol import Exporter
from exporters.stop_hook import StopHook
from loopsight.config.settings import Settings
from loopsight.runtime.run import Run

EXPORT_DEADLINE = 5.0


class Outputs:
    def __init__(self, run: Run, instance_id: str, health: Callable[[], dict[str, int]], own_ports: set[int]) -> None:
        self._run = run
        settings, session_id = run.settings, run.session_id
        self.otel = OtelExporter(
            run.views, settings.otel, session_id=session_id, instance_id=instance_id, health=health, own_ports=own_ports
        )
        self._hook = StopHook(settings.stop_hook, session_id=session_id, views=run.views, calls=run.stops)
        self._notifier = self._new_notifier()
        if not settings.listening.disabled:
            run.pipeline.exporters += [run.logs, self.otel, self._notifier, self._hook]

    async def reconfigure(self, old: Settings) -> None:
        """The run has the new settings already."""
        new, exporters = self._run.settings, self._run.pipeline.exporters
        self._hook.reconfigure(new.stop_hook)
        changed = (old.notify, old.reporting.trace_url) != (new.notify, new.reporting.trace_url)
        if changed and self._notifier in exporters:
            # As in a restart, the next one reads what each channel was told, and catches up on what it has missed.
            await self._notifier.shutdown(EXPORT_DEADLINE)
            at = exporters.index(self._notifier)
            self._notifier = exporters[at] = self._new_notifier()
            await self._notifier.start()

    def _new_notifier(self) -> Exporter:
        run, settings = self._run, self._run.settings
        if not settings.notify.configured:
            return Exporter()
        from exporters.notify.notifier import Notifier

        return Notifier(
            run.views,
            settings.notify,
            run.triage,
            session_id=run.session_id,
            trace_url=settings.reporting.trace_url,
            state_file=run.folder.path / "notifications.json" if run.folder else None,
        )
