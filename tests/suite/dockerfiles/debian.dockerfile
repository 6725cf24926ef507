# Stands in for Debian's and Ubuntu's images, which are in no registry that the tests may reach.
FROM bookworm-gcc12
RUN apt-get update && apt-get install -y adduser && rm -r /var/lib/apt/lists/*
