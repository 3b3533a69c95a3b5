<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds nothing: scripts/stack uses it to collect the jars of one of Connect's plugins. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>deltafan</groupId>
  <artifactId>plugin</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>${plugin.group}</groupId>
      <artifactId>${plugin.artifact}</artifactId>
      <version>${plugin.release}</version>
      <!-- Connect supplies these. -->
      <exclusions>
        <exclusion>
          <groupId>org.apache.kafka</groupId>
          <artifactId>*</artifactId>
        </exclusion>
        <exclusion>
          <groupId>com.fasterxml.jackson.core</groupId>
          <artifactId>*</artifactId>
        </exclusion>
        <exclusion>
          <groupId>org.slf4j</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
