"""The stages: each reads its inputs, calls the method and hands back an artefact."""
