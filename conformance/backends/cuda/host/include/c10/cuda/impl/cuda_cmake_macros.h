// A build of torch for the CPU lacks this header, which some of its others include.
