//! Godel's teams and agents: pure cores, and the partition that hosts them.
