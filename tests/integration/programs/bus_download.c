/* Writes the snapshot that its argument names to stdout. busctl can ask for the descriptor too, but
 * cannot read it. */
#include <stdio.h>
#include <systemd/sd-bus.h>
#include <unistd.h>

int main(int argc, char** argv) {
  sd_bus* bus = NULL;
  sd_bus_message* reply = NULL;
  sd_bus_error error = SD_BUS_ERROR_NULL;
  int fd = -1;
  if (argc != 2 || sd_bus_open_system(&bus) < 0 ||
      sd_bus_call_method(bus, "org.itrace.Recorder1", "/org/itrace/Recorder1",
                         "org.itrace.Recorder1", "DownloadSnapshot", &error, &reply, "s",
                         argv[1]) < 0 ||
      sd_bus_message_read(reply, "h", &fd) < 0 || dup2(fd, STDIN_FILENO) < 0) {
    fprintf(stderr, "%s\n", error.name != NULL ? error.name : "no bus, or no id");
    return 1;
  }
  execlp("cat", "cat", NULL);
  return 1;
}
