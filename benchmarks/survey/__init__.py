"""Surveys of released code. survey_transformers.py and survey_engines.py run them."""
