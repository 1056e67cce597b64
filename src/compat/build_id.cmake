# Writes OUTPUT, which defines build_id as the hash of the file ARCHIVE.
file(SHA256 ${ARCHIVE} hash)
file(WRITE ${OUTPUT} "#include \"compat/common/bridge.hpp\"\n\nconst char rdmx::compat::build_id[] = \"rdmx-build-${hash}\";\n")
