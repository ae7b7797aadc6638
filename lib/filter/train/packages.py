"""Ordinary text from Debian's packages. A package is trained on, or calibrated on, or scored on."""

import random
import subprocess
from collections.abc import Iterator
from pathlib import Path

# fmt: off
TRAINING = [
    "debian-handbook", "python3.11-doc", "git-doc", "apache2-doc", "debian-faq", "maint-guide",
    "debian-policy", "installation-guide-amd64", "libreoffice-help-en-us", "gnome-user-docs",
    "debian-history", "jargon", "perl-doc", "vim-doc", "nodejs-doc", "cmake-doc",
    "python-celery-doc", "python-flask-doc", "postfix-doc", "r-doc-html", "bash-doc", "fortunes",
    "fortunes-de", "fortunes-es", "fortunes-it", "fortunes-ru", "fortunes-zh", "fortunes-br",
    "fortunes-pl", "wordpress", "wordpress-l10n", "roundcube-core", "live-manual-html",
    "lilypond-doc-html", "anarchism", "wesnoth-1.16-httt", "sympa", "endless-sky-data",
    "cataclysm-dda-data", "mediawiki",
]

CALIBRATION = [
    "sqlite3-doc", "python-sqlalchemy-doc", "developers-reference", "debian-reference-ja",
    "debian-reference-fr", "exim4-doc-html", "ffmpeg-doc", "aptitude-doc-en", "aptitude-doc-es",
    "python-requests-doc", "gnuplot-doc", "mutt", "maxima-doc",
]

SCORING = [
    "postgresql-doc-15", "python-django-doc", "sphinx-doc", "zsh-doc", "octave-doc",
    "imagemagick-6-doc", "debian-edu-doc-en", "debian-edu-doc-de", "debian-edu-doc-zh-cn",
    "kicad-doc-en", "kicad-doc-ru", "rust-doc", "python-werkzeug-doc", "libreoffice-help-it",
    "doc-debian",
]

FURTHER = {
    "looked at while choosing the method": [
        "fish-common", "docutils-doc", "privoxy", "gnucash-docs", "python-jinja2-doc", "nim-doc",
        "erlang-doc", "libreoffice-help-ja", "python-sympy-doc", "debian-kernel-handbook",
        "wireshark-doc", "python-pygame-doc",
    ],
    "never looked at": [
        "python-nbconvert-doc", "python-pymongo-doc", "python-astropy-doc", "beets-doc",
        "lua5.1-doc", "kicad-doc-es", "libreoffice-help-de", "python-gevent-doc", "buildbot-doc",
        "weechat-doc", "mkdocs-doc",
    ],
}
# fmt: on

# More is taken of these, which have many languages or much conversation.
VARIED = {
    "debian-handbook",
    "gnome-user-docs",
    "wordpress-l10n",
    "endless-sky-data",
    "mediawiki",
    "cataclysm-dda-data",
}

# For the vocabulary's common words, and for the gaps in the grammars.
ENGLISH = ["fortunes", "anarchism", "jargon", "libreoffice-help-en-us", "debian-policy", "git-doc"]

PAGE_BYTES = range(15_000, 300_001)


def unpacked(cache: Path, package: str) -> Path:
    folder = cache / "packages" / package
    if not (folder / "whole").exists():
        folder.mkdir(parents=True, exist_ok=True)
        download = ["apt-get", "-qq", "-oAPT::Sandbox::User=root", "download", package]
        subprocess.run(download, cwd=folder, check=True)
        [archive] = folder.glob("*.deb")
        subprocess.run(["dpkg-deb", "-x", archive, folder], check=True)
        archive.unlink()
        (folder / "whole").touch()
    return folder


def files(cache: Path, package: str) -> list[Path]:
    """In an order that is random, but always the same."""
    found = sorted(
        p for p in unpacked(cache, package).rglob("*") if p.is_file() and not p.is_symlink()
    )
    random.Random(package).shuffle(found)
    return found


def pages(cache: Path, packages: list[str], each: int) -> Iterator[tuple[str, bytes]]:
    """Whole HTML pages, up to `each` of a package."""
    for package in packages:
        whole = [
            p
            for p in files(cache, package)
            if p.suffix == ".html" and p.stat().st_size in PAGE_BYTES
        ]
        yield from ((f"{package}/{page.name}", page.read_bytes()) for page in whole[:each])
