"""All settings are in setup.cfg. This only lets ``mim`` find an editable install."""

from pathlib import Path

from setuptools import setup
from setuptools.command.editable_wheel import editable_wheel


class FindableEditable(editable_wheel):
    """mim joins site-packages with the first line of top_level.txt, so that names the checkout."""

    def _ensure_dist_info(self) -> None:
        super()._ensure_dist_info()
        package = Path(__file__).resolve().with_name("mmhyperface")
        Path(self.dist_info_dir, "top_level.txt").write_text(f"{package}\nmmhyperface\n", "utf-8")


setup(cmdclass=dict(editable_wheel=FindableEditable))
