"""What every part uses: errors, faults of the machine, atomic files and progress bars."""
