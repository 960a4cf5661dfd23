<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
  "https://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<!-- An a{sv} has the fields of the matching message in itrace/v1/recorder.proto, with durations
     and times in microseconds. Each method names its polkit action, under org.itrace. -->
<node name="/org/itrace/Recorder1">
  <interface name="org.itrace.Recorder1">
    <!-- What is being recorded. Action: read. -->
    <method name="GetStatus">
      <arg name="status" type="a{sv}" direction="out"/>
    </method>
    <!-- Returns once the snapshot is durable. Options: reason (s), last and after (t or s),
         cpus (au), match (as), correlation_id (s). Action: take. -->
    <method name="TakeSnapshot">
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="id" type="s" direction="out"/>
    </method>
    <!-- Oldest first, at most 100 at a time. Options: match (as), since (t), page_size (u),
         page_token (s). Action: read. -->
    <method name="ListSnapshots">
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="snapshots" type="aa{sv}" direction="out"/>
      <arg name="next_page_token" type="s" direction="out"/>
    </method>
    <!-- Crashes by their signature. The options are match and since. Action: read. -->
    <method name="ListBugs">
      <arg name="options" type="a{sv}" direction="in"/>
      <arg name="bugs" type="aa{sv}" direction="out"/>
    </method>
    <!-- The full manifest. Action: read. -->
    <method name="GetSnapshot">
      <arg name="id" type="s" direction="in"/>
      <arg name="snapshot" type="a{sv}" direction="out"/>
    </method>
    <!-- Read the descriptor to its end for the .itrace file. Action: read. -->
    <method name="DownloadSnapshot">
      <arg name="id" type="s" direction="in"/>
      <arg name="fd" type="h" direction="out"/>
    </method>
    <!-- Action: administer. -->
    <method name="DeleteSnapshot">
      <arg name="id" type="s" direction="in"/>
    </method>
    <!-- Protects a snapshot from eviction, or ends that. Action: administer. -->
    <method name="PinSnapshot">
      <arg name="id" type="s" direction="in"/>
      <arg name="pinned" type="b" direction="in"/>
    </method>
    <!-- Options: duration (t or s). Action: administer. -->
    <method name="Pause">
      <arg name="options" type="a{sv}" direction="in"/>
    </method>
    <!-- Action: administer. -->
    <method name="Resume"/>
    <!-- Intel PT is free for other tools until the descriptor is closed. Action: administer. -->
    <method name="Lend">
      <arg name="fd" type="h" direction="out"/>
    </method>
    <!-- Each setting is KEY=VALUE. Action: administer. -->
    <method name="AddTrigger">
      <arg name="name" type="s" direction="in"/>
      <arg name="settings" type="as" direction="in"/>
      <arg name="trigger" type="a{sv}" direction="out"/>
    </method>
    <!-- Action: read. -->
    <method name="ListTriggers">
      <arg name="triggers" type="aa{sv}" direction="out"/>
    </method>
    <!-- Action: administer. -->
    <method name="RemoveTrigger">
      <arg name="name" type="s" direction="in"/>
    </method>
    <!-- The descriptor gives each event as a line of JSON. Action: read. -->
    <method name="Watch">
      <arg name="fd" type="h" direction="out"/>
    </method>

    <!-- Anybody may listen, so it carries the id alone: a time and a random suffix. -->
    <signal name="SnapshotCreated">
      <arg name="id" type="s"/>
    </signal>
    <signal name="SnapshotAnalysed">
      <arg name="id" type="s"/>
    </signal>

    <!-- Anybody may read these. Changes are announced with PropertiesChanged. -->
    <property name="Version" type="s" access="read"/>
    <!-- "recording", "paused", "suspended" or "idle". -->
    <property name="State" type="s" access="read"/>
    <!-- Those of "pt", "sampling" and "scheduler" that are recording. -->
    <property name="Sources" type="as" access="read"/>
    <property name="SnapshotCount" type="t" access="read"/>
  </interface>
</node>
