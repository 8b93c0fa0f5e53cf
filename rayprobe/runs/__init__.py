"""Carries out a run: settings → plan → job → stages, in this process or on workers."""
