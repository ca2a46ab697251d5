"""Checking the plug-ins that parameters name, before any long work."""

from pathlib import Path

from ...cache.code import code_of
from ...pipeline.plugins import default_options, is_plugin, load_plugin, make_importable
from ..params import Params, options_key


def checked_plugins(params: Params, folders: tuple[Path, ...]) -> Params:
    """Import each plug-in, and try its options. Returns `params` with its defaults among them."""
    for key, seam in params.plugin_keys.items():
        if is_plugin(name := params.get(key)):
            code, options = code_of(name, folders=folders), params.get(options_key(key))
            make_importable(folders)
            load_plugin(name, options, seam)
            code.verify()
            params = params.changed({options_key(key): default_options(name, seam) | options})
    return params
