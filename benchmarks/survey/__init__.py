"""The survey of transformers' rotary code. survey_transformers.py runs it."""
