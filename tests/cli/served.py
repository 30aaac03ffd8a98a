import subprocess

from tests.support import BIN, Server, until


class Served(Server):
    """`signoff serve` from the environment at `scripts`, in a folder with no `langgraph.json`."""

    def __init__(self, folder, scripts=BIN):
        super().__init__(folder)
        self.signoff = scripts / "signoff"
        self.env = {
            key: value for key, value in self.env.items() if key not in ("PYTHONPATH", "SIGNOFF_DATA_DIR")
        }

    def launch(self):
        command = [self.signoff, "serve", "--no-browser", "--port", str(self.port)]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=log, stderr=log, start_new_session=True
            )

    def __enter__(self):
        self.launch()
        try:
            # Longer than usual: it imports everything twice, and a new install has no bytecode yet.
            until(self._answers, timeout=360, what="signoff serve to start")
        except BaseException:
            self.kill()
            raise
        return self
