"""BEA-KD: joining the teachers, caching their targets, and training the student."""
