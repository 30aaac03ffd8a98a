"""nginx, ending TLS in front of a server."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

import trustme

from tests.harness.basics import free_port, until

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate server.pem;
        ssl_certificate_key server.pem;
        location / {{ proxy_pass {target}; {headers} }}
    }}
}}
"""


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def tls_proxy(folder, target, port=None, headers=""):
    """Yields its address. Without `headers`, nginx rewrites Host and says nothing of TLS."""
    port, program = port or free_port(), shutil.which("nginx") or "/usr/sbin/nginx"
    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "nginx.conf").write_text(CONFIG.format(port=port, target=target, headers=headers))
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            until(lambda: process.poll() is not None or _listens(port), what="nginx")
            assert process.poll() is None, "nginx did not start"
            yield f"https://localhost:{port}"
        finally:
            process.terminate()
